heartbeat: 30
