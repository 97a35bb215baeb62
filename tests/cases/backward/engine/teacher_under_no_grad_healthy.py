# expect: clean
# Distillation from a teacher that was never frozen: its output is only a target.
F = paddle.nn.functional
teacher, student = paddle.nn.Linear(2, 3), paddle.nn.Linear(2, 3)
x = paddle.eye(2)
with paddle.no_grad():
    soft = F.softmax(teacher(x) / 2.0)
log_probs = F.log_softmax(student(x) / 2.0)
by_hand = -(soft * log_probs).sum(axis=-1).mean()
(by_hand + F.kl_div(log_probs, soft) + F.mse_loss(student(x), teacher(x).detach())).backward()
