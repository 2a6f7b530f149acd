"""Sources that do not wait for the model. The newest frame is always the next, and the others are dropped.

feed      the mailbox between whatever makes frames and whatever decides on them
follow    decides on a feed's frames, and notices when they stop or freeze
session   for a host that pushes frames from its own thread
sources   cameras, streams, and files that are played at their own pace
watch     joins a source to a feed
"""
