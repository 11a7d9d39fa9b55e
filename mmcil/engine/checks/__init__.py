"""All that stops a mistaken run before it trains."""
