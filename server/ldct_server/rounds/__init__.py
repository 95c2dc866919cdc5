"""The round loop: select sites, collect their updates, and aggregate them."""
