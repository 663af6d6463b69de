# Three parts of about equal work, for any model. `by` may also be size, or latency on this host.
version: 1
parts: 3
by: macs
