"""All that crosses the wire between a coordinator and its sites."""
