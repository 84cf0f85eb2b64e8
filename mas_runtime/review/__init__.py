"""`mas-ctl check` and `mas-ctl diff`: checks every stack, and reports what a change lets an agent do."""
