"""The coordinator: rounds, aggregation, SQL, the fleet endpoint and the dashboard."""
