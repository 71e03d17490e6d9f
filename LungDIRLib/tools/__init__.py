"""What is built on the library: the demo, cohorts, commissioning, the papers' tables and simulated scans."""
