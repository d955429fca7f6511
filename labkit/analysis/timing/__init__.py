"""Which turns were slow, and where the time went.

timeline.py says when each call and tool ran. longest.py and slow.py find slow turns and say why,
metrics.py gives percentiles, tree.py lays the turns out as spans, and export.py writes those.
"""
