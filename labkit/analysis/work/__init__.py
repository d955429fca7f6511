"""What people asked of their agents, and the tools that ran for it.

owners.py gives each call its task. tables.py and messages.py make the public tables from that, and
outline.py and call_card.py arrange their rows for a person to read.
"""
