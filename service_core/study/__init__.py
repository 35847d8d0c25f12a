"""One job from its plan to its outputs. It needs no server, queue or store."""
