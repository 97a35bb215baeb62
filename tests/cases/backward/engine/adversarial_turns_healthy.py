# expect: clean
# The generator is detached in the discriminator's turn, and learns in its own.
generator, judge = paddle.nn.Linear(2, 2), paddle.nn.Linear(2, 1)
for _ in range(2):
    fake = generator(paddle.eye(2))
    (judge(fake.detach()).mean() - judge(paddle.ones([2, 2])).mean()).backward()
    (-judge(fake).mean()).backward()
