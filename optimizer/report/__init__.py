"""Results as people and programs read them: tables, JSON, YAML and HTML pages."""
