# expect: nograd
# The encoder runs under no_grad, a leftover from evaluation code.
class Encoder(paddle.nn.Layer):
    def __init__(self):
        super().__init__()
        self.first, self.second = paddle.nn.Linear(2, 3), paddle.nn.Linear(3, 3)

    def forward(self, x):
        hidden = paddle.tanh(self.first(x))
        return self.second(hidden)

def predict(x):
    with paddle.no_grad():
        features = encoder(x)  # <- origin
    return head(features)

encoder, head = Encoder(), paddle.nn.Linear(3, 2)
paddle.nn.functional.cross_entropy(predict(paddle.eye(2)), paddle.to_tensor([0, 1])).backward()
