apiVersion: v2
name: reaper
description: Finds out which pod leaks processes, whose fault it is, and what to change
type: application
version: 0.1.0
appVersion: 0.1.0
keywords: [ebpf, zombies, orphans, prometheus]
