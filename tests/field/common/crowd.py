"""Clients that stay connected: one more every 45 paced seconds, until most leave late in the day.

Usage: crowd.py MODULES CONNECT REQUEST. The last two are expressions, and REQUEST calls its
client `c`. One process holds them all, since real clients are no processes of the server's host.
"""
import os
import sys
import time

modules, connect, request = sys.argv[1:]
names = {}
exec(f"import {modules}", names)
step = int(os.environ["MINUTE"]) / 4
dawn = time.monotonic()
clients = []
for turn in range(60):
    wanted = turn // 3 + 1 if turn < 54 else 4
    while len(clients) < wanted:
        clients.append(eval(connect, names))
    del clients[wanted:]
    for client in clients[turn % 2 :: 2]:
        eval(request, names, {"c": client})
    time.sleep(max(0, dawn + (turn + 1) * step - time.monotonic()))
