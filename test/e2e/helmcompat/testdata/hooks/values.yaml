# The event whose Job fails.
fail: ""
# Whether the objects that an upgrade can prune are there.
extras: true
