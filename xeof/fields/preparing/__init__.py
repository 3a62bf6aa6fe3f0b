"""The usual preparation of fields: seasons, filters, regions, and joining several records."""
