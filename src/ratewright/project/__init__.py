"""A whole pricing study, reproduced from one project file."""
