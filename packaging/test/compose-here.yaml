# What compose.yaml needs in the test: the image already built, the simulator's loopback, and limits that need no privilege.
services:
  iocsync:
    image: localhost/iocsync
    network_mode: host
    ulimits: { nofile: 1024, nproc: 1024 }
