"""The Python that drives the native solver: its code in tiers, a pool of workspaces, batches."""
