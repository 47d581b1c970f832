from tests.databases.stores import postgres, postgres_server, sqlite, store  # noqa: F401
