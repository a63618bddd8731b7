# Only a skill's own WASM helpers run. This needs nothing of the kernel.
version: 1
native: false
