"""Times streamest beside its peers, on answers checked to agree."""
