"""Jobs that join several verbs."""
