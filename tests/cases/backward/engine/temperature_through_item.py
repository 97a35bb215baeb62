# expect: nograd
# A learned temperature is read as a Python number, and math.exp is applied to that.
import math

log_temperature = paddle.to_tensor(0.3, stop_gradient=False)
model = paddle.nn.Linear(2, 3)
shown = round(log_temperature.item(), 2)
temperature = math.exp(log_temperature.item())  # <- origin
logits = model(paddle.eye(2)) / temperature
paddle.nn.functional.cross_entropy(logits, paddle.to_tensor([0, 2])).backward()
