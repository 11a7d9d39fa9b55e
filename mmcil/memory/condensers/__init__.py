"""FrameMaker's condenser, and the frozen model that any condenser is given."""
