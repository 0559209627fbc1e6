"""HTML for the gateway's pages and for reports, from the same templates."""
