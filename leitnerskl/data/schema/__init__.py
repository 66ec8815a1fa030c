"""The kind and format of each column of a table: inferred once, then applied as they are."""
