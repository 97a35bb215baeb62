# expect: clean
# The tokenizer's optimizer takes no step at this stage.
nn = paddle.nn
tokenizer, prior = nn.Linear(4, 5), nn.Sequential(nn.Embedding(5, 4), nn.Linear(4, 5))
first, second = (paddle.optimizer.Adam(parameters=m.parameters()) for m in (tokenizer, prior))
codes = tokenizer(paddle.randn([3, 4, 4])).argmax(-1)
F.cross_entropy(prior(codes[:, :-1]), codes[:, 1:]).backward()
second.step()
