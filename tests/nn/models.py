"""Three models, each written once for any module with Paddle's API."""

import numpy as np


def residual_cnn(paddle):
    nn, F = paddle.nn, paddle.nn.functional

    class Residual(nn.Layer):
        def __init__(self, inputs, outputs, stride):
            super().__init__()
            self.body = nn.Sequential(
                nn.Conv2D(inputs, outputs, 3, stride, 1, bias_attr=False),
                nn.BatchNorm2D(outputs),
                nn.ReLU(),
                nn.Conv2D(outputs, outputs, 3, padding=1, groups=2, bias_attr=False),
                nn.BatchNorm2D(outputs),
            )
            self.shortcut = nn.Conv2D(inputs, outputs, 1, stride) if stride > 1 else None

        def forward(self, x):
            return F.relu(self.body(x) + (x if self.shortcut is None else self.shortcut(x)))

    class ResNet(nn.Layer):
        def __init__(self):
            super().__init__()
            self.stem = nn.Sequential(nn.Conv2D(3, 4, 3, padding=1), nn.MaxPool2D(3, 2, 1))
            self.blocks = nn.Sequential(Residual(4, 4, 1), Residual(4, 8, 2))
            self.pool, self.head = nn.AdaptiveAvgPool2D(1), nn.Linear(8, 5)

        def forward(self, images, labels):
            features = paddle.flatten(self.pool(self.blocks(self.stem(images))), 1)
            return F.cross_entropy(self.head(features), labels)

    model, rng = ResNet(), np.random.default_rng(0)
    optimizer = paddle.optimizer.Momentum(0.03, parameters=model.parameters(), weight_decay=1e-3)
    images, labels = rng.standard_normal((2, 8, 3, 12, 12), "float32"), rng.integers(0, 5, (2, 8))
    return model, optimizer, list(zip(images, labels, strict=True))


def small_gpt(paddle, vocabulary=11, width=16, heads=2, length=6):
    nn, F = paddle.nn, paddle.nn.functional

    class Block(nn.Layer):
        def __init__(self):
            super().__init__()
            self.norm1, self.norm2 = nn.LayerNorm(width), nn.LayerNorm(width)
            self.qkv = nn.Linear(width, 3 * width, bias_attr=False)
            self.out = nn.Linear(width, width)
            self.mlp = nn.Sequential(nn.Linear(width, 32), nn.GELU(), nn.Linear(32, width))
            self.register_buffer("future", paddle.triu(paddle.full([length, length], -1e4), 1))

        def forward(self, x):
            qkv = self.qkv(self.norm1(x)).reshape([0, 0, heads, -1]).transpose([0, 2, 1, 3])
            q, k, v = paddle.split(qkv, 3, axis=-1)
            scores = paddle.matmul(q, k, transpose_y=True) / q.shape[-1] ** 0.5 + self.future
            x = x + self.out((F.softmax(scores) @ v).transpose([0, 2, 1, 3]).reshape(x.shape))
            return x + self.mlp(self.norm2(x))

    class GPT(nn.Layer):
        def __init__(self):
            super().__init__()
            self.tokens, self.places = nn.Embedding(vocabulary, width), nn.Embedding(length, width)
            self.blocks = nn.LayerList([Block() for _ in range(2)])
            self.norm = nn.LayerNorm(width)

        def forward(self, ids, following):
            x = self.tokens(ids) + self.places(paddle.arange(ids.shape[1]))
            for block in self.blocks:
                x = block(x)
            logits = paddle.matmul(self.norm(x), self.tokens.weight, transpose_y=True)
            return F.cross_entropy(logits, following)

    model = GPT()
    optimizer = paddle.optimizer.AdamW(
        0.01, parameters=model.parameters(), grad_clip=nn.ClipGradByGlobalNorm(1.0)
    )
    texts = np.random.default_rng(0).integers(0, vocabulary, (2, 4, length + 1))
    return model, optimizer, [(text[:, :-1].copy(), text[:, 1:].copy()) for text in texts]


def attending_decoder(paddle):
    nn, F = paddle.nn, paddle.nn.functional

    class Cell(nn.RNNCellBase):
        """Its state is nested: an LSTM's pair, and what it last attended to."""

        def __init__(self):
            super().__init__()
            self.lstm, self.query = nn.LSTMCell(8, 4), nn.Linear(4, 4)

        def forward(self, x, states, memory):
            out, pair = self.lstm(paddle.concat([x, states[1]], 1), states[0])
            weights = F.softmax(memory @ self.query(out).unsqueeze(2), 1)
            context = (weights * memory).sum(dim=1)
            return out + context, (pair, context)

    class Translator(nn.Layer):
        def __init__(self):
            super().__init__()
            self.embedding, self.head = nn.Embedding(5, 4), nn.Linear(4, 5)
            self.encoder = nn.BiRNN(nn.GRUCell(4, 2), nn.GRUCell(4, 2))
            self.decoder = nn.RNN(Cell())

        def forward(self, ids, following):
            x = self.embedding(ids)
            blank = self.decoder.cell.get_initial_states(x, shape=[4])
            outputs, _ = self.decoder(x, ((blank, blank), blank), memory=self.encoder(x)[0])
            return F.cross_entropy(self.head(outputs), following)

    model = Translator()
    optimizer = paddle.optimizer.Adam(0.05, parameters=model.parameters())
    ids = np.random.default_rng(0).integers(0, 5, (2, 4, 3))
    return model, optimizer, [(batch, (batch + 1) % 5) for batch in ids]


def lstm_tagger(paddle):
    nn = paddle.nn

    class Tagger(nn.Layer):
        def __init__(self):
            super().__init__()
            self.embedding = nn.Embedding(9, 6, padding_idx=0)
            self.lstm = nn.LSTM(6, 8, num_layers=2, direction="bidirect")
            self.head, self.loss = nn.Linear(16, 3), nn.CrossEntropyLoss()

        def forward(self, ids, labels):
            outputs, (hidden, _) = self.lstm(self.embedding(ids))
            summary = paddle.concat([hidden[-2], hidden[-1]], axis=1) + outputs.mean(axis=1)
            return self.loss(self.head(summary), labels)

    model, rng = Tagger(), np.random.default_rng(0)
    optimizer = paddle.optimizer.Adam(0.02, parameters=model.parameters())
    ids, labels = rng.integers(0, 9, (2, 4, 5)), rng.integers(0, 3, (2, 4))
    return model, optimizer, list(zip(ids, labels, strict=True))
