"""The dashboard's pages and its REST API."""
