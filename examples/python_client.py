"""A picture in three lines."""

import imageloop

result = imageloop.draw("a red circle", out="circle.png")
print(result.stop_reason, result.usage)
