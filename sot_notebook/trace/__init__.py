"""Plain data that producers write and views read. Imports only the standard library."""
