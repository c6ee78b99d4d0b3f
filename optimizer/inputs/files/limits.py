"""How much input is read. docs/input.md states the same figures."""

MAX_CLUSTER_BYTES = 4 << 30
MAX_PLAN_BYTES = 256 << 20
MAX_SETTINGS_BYTES = 16 << 20  # a configuration, catalog or scenario file
MAX_DEPTH = 100
MAX_ALIASED_VALUES = 2_000_000  # what the aliases of one YAML file stand for, all told
MAX_ALIASED_CHARACTERS = 64 << 20
MAX_CATALOG_ROWS = 100_000
MAX_CATALOG_COLUMNS = 200
MAX_NEW_PODS = 500_000

# Resource amounts stop here, so that sums over thousands of nodes fit 64 bits.
MAX_AMOUNT = 1 << 50
