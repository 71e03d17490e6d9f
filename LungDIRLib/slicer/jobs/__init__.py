"""Each job reads nodes, has the worker run a workflow, and adds nodes. The panel and scripts both run these."""
