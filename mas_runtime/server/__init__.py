"""`mas-ctl serve`: several protocols in front of one Service."""
