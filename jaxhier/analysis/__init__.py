"""Questions asked of a posterior."""
