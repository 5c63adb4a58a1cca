"""Tables in a database: SQLite and DuckDB files, and servers that SQLAlchemy reaches."""
