"""The sections of the tabs: one for each job."""
