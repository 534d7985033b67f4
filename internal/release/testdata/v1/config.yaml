# This node's settings. Restart incumbentd after a change.
version: 1
advertise: [10.77.0.13]
name: n1
roles: [runner]
