"""The workloads of cells.go and literature.go, for torch_peer.py.

They are written as an expert would for speed: the input's products are made for all steps before
the loop, the matrices are narrowed once, and each step is a plain function that torch.compile takes
whole. The parameters have the names that they have in Go.
"""
import torch
from torch import nn
from torch.nn import functional as F

CLASSES = 96
HEADS = 4


class Recurrent(nn.Module):
    """A layer whose method step(states, inputs, *shared) returns the next states and an output."""

    def scan(self, shapes, sequences, *shared):
        first = sequences[0]
        # States that want a gradient from the start spare torch.compile a second version of the step.
        states = tuple(torch.zeros(first.shape[1], *shape, device=first.device, requires_grad=True) for shape in shapes)
        outputs = []
        for inputs in zip(*(sequence.unbind() for sequence in sequences)):
            states, output = self.step(states, inputs, *shared)
            outputs.append(output)
        return torch.stack(outputs)


def compile_steps(model):
    """Compiles the step of each recurrent layer, and returns how many there are."""
    layers = [module for module in model.modules() if isinstance(module, Recurrent)]
    for layer in layers:
        layer.step = torch.compile(layer.step, fullgraph=True, dynamic=False)
    return len(layers)


def narrowed(matrix):
    device = matrix.device.type
    return matrix.to(torch.get_autocast_dtype(device)) if torch.is_autocast_enabled(device) else matrix


def uniform(bound, *shape):
    return nn.Parameter(torch.empty(shape).uniform_(-bound, bound))


def blend(start, end, gate):
    return (1 - gate) * start + gate * end


def lstm_gates(arguments, c):
    write, keep, candidate, output = arguments.chunk(4, 1)
    return keep.sigmoid() * c + write.sigmoid() * candidate.tanh(), output.sigmoid()


def exponential_gates(write, keep, stabilizer):
    kept = stabilizer + F.logsigmoid(keep)
    stabilizer = torch.maximum(kept, write)
    return (write - stabilizer).exp(), (kept - stabilizer).exp(), stabilizer


class BuiltInLSTM(nn.Module):
    def __init__(self, width, hidden):
        super().__init__()
        self.rnn = nn.LSTM(width, hidden)

    def forward(self, x):
        return self.rnn(x)[0]


class ScanLSTM(Recurrent):
    def __init__(self, width, hidden):
        super().__init__()
        self.input = nn.Linear(width, 4 * hidden)
        self.state = nn.Linear(hidden, 4 * hidden, bias=False)

    def forward(self, x):
        return self.scan([[self.state.in_features]] * 2, [self.input(x)], narrowed(self.state.weight))

    @staticmethod
    def step(states, inputs, weight):
        c, gate = lstm_gates(inputs[0] + F.linear(states[0], weight), states[1])
        h = gate * c.tanh()
        return (h, c), h


class LayerNormLSTM(Recurrent):
    def __init__(self, width, hidden):
        super().__init__()
        self.input = nn.Linear(width, 4 * hidden, bias=False)
        self.state = nn.Linear(hidden, 4 * hidden, bias=False)
        self.input_norm = nn.LayerNorm(4 * hidden)
        self.state_norm = nn.LayerNorm(4 * hidden)
        self.cell_norm = nn.LayerNorm(hidden)

    def forward(self, x):
        return self.scan([[self.state.in_features]] * 2, [self.input_norm(self.input(x))], narrowed(self.state.weight),
                         *self.state_norm.parameters(), *self.cell_norm.parameters())

    @staticmethod
    def step(states, inputs, weight, state_scale, state_bias, cell_scale, cell_bias):
        recurrent = F.layer_norm(F.linear(states[0], weight), state_scale.shape, state_scale, state_bias)
        c, gate = lstm_gates(inputs[0] + recurrent, states[1])
        h = gate * F.layer_norm(c, cell_scale.shape, cell_scale, cell_bias).tanh()
        return (h, c), h


class MinGRU(Recurrent):
    def __init__(self, width, hidden):
        super().__init__()
        self.gate = nn.Linear(width, hidden)
        self.candidate = nn.Linear(width, hidden)

    def forward(self, x):
        gate = self.gate(x).sigmoid()
        return self.scan([[self.gate.out_features]], [1 - gate, gate * F.softplus(self.candidate(x))])

    @staticmethod
    def step(states, inputs):
        h = torch.addcmul(inputs[1], inputs[0], states[0])
        return (h,), h


class GatewiseGRU(Recurrent):
    def __init__(self, width, hidden):
        super().__init__()
        self.hidden = hidden
        for gate in "reset", "update", "candidate":
            self.add_module(gate, nn.ModuleDict({"input": nn.Linear(width, hidden), "state": nn.Linear(hidden, hidden, bias=False)}))

    def forward(self, x):
        gates = list(self.children())
        return self.scan([[self.hidden]], [gate.input(x) for gate in gates], *(narrowed(gate.state.weight) for gate in gates))

    @staticmethod
    def step(states, inputs, reset, update, candidate):
        h, = states
        proposed = (inputs[2] + F.linear((inputs[0] + F.linear(h, reset)).sigmoid() * h, candidate)).tanh()
        h = blend(h, proposed, (inputs[1] + F.linear(h, update)).sigmoid())
        return (h,), h


class SLSTM(Recurrent):
    def __init__(self, width, hidden):
        super().__init__()
        self.head_width = hidden // HEADS
        self.input = nn.Linear(width, 4 * hidden)
        self.state = uniform(self.head_width**-0.5, HEADS, self.head_width, 4 * self.head_width)

    def forward(self, x):
        driven = self.input(x).unflatten(2, (HEADS, -1))
        return self.scan([[HEADS, self.head_width]] * 4, [driven], narrowed(self.state)).flatten(2)

    @staticmethod
    def step(states, inputs, weight):
        h, c, normalizer, stabilizer = states
        write, keep, candidate, output = (inputs[0] + torch.bmm(h.transpose(0, 1), weight).transpose(0, 1)).chunk(4, 2)
        write, keep, stabilizer = exponential_gates(write, keep, stabilizer)
        c = keep * c + write * candidate.tanh()
        normalizer = keep * normalizer + write
        h = output.sigmoid() * c / normalizer
        return (h, c, normalizer, stabilizer), h


class MLSTM(Recurrent):
    def __init__(self, width, hidden):
        super().__init__()
        self.head_width = hidden // HEADS
        self.vectors = nn.Linear(width, 4 * hidden)
        self.scalars = nn.Linear(width, 2 * HEADS)

    def forward(self, x):
        width = self.head_width
        query, key, value, gate = self.vectors(x).unflatten(2, (HEADS, -1)).chunk(4, 3)
        gates = self.scalars(x).unflatten(2, (HEADS, 2)).chunk(2, 3)
        read = self.scan([[HEADS, width, width], [HEADS, width], [HEADS, 1]], [query, key * width**-0.5, value, *gates])
        return (gate.sigmoid() * read).flatten(2)

    @staticmethod
    def step(states, inputs):
        memory, normalizer, stabilizer = states
        query, key, value, write, keep = inputs
        write, keep, stabilizer = exponential_gates(write, keep, stabilizer)
        memory = keep[..., None] * memory + (write * value)[..., None] * key[..., None, :]
        normalizer = keep * normalizer + write * key
        read = (memory * query[..., None, :]).sum(3)
        weight = (normalizer * query).sum(2, keepdim=True).abs()
        return (memory, normalizer, stabilizer), read / torch.maximum(weight, (-stabilizer).exp())


class LEM(Recurrent):
    def __init__(self, width, hidden):
        super().__init__()
        self.input = nn.Linear(width, 4 * hidden)
        self.y = nn.Linear(hidden, 3 * hidden, bias=False)
        self.z = nn.Linear(hidden, hidden, bias=False)

    def forward(self, x):
        return self.scan([[self.z.in_features]] * 2, [self.input(x)], narrowed(self.y.weight), narrowed(self.z.weight))

    @staticmethod
    def step(states, inputs, from_y, from_z):
        y, z = states
        driven = inputs[0].chunk(4, 1)
        recurrent = F.linear(y, from_y).chunk(3, 1)
        z = blend(z, (driven[2] + recurrent[2]).tanh(), (driven[0] + recurrent[0]).sigmoid())
        y = blend(y, (driven[3] + F.linear(z, from_z)).tanh(), (driven[1] + recurrent[1]).sigmoid())
        return (y, z), y


class SRU(Recurrent):
    def __init__(self, width, hidden):
        super().__init__()
        self.input = nn.Linear(width, 3 * hidden)
        self.forget = uniform(0.5, hidden)
        self.reset = uniform(0.5, hidden)

    def forward(self, x):
        candidate, forget, reset = self.input(x).chunk(3, 2)
        c = self.scan([self.forget.shape], [candidate, forget], self.forget)
        before = F.pad(c[:-1], (0, 0, 0, 0, 1, 0))
        return blend(x, c, (reset + self.reset * before).sigmoid())

    @staticmethod
    def step(states, inputs, peephole):
        c = blend(inputs[0], states[0], (inputs[1] + peephole * states[0]).sigmoid())
        return (c,), c


class SelectiveScan(Recurrent):
    def __init__(self, channels, _, expansion=16):
        super().__init__()
        self.interval = nn.Linear(channels, channels)
        self.writer = nn.Linear(channels, expansion, bias=False)
        self.reader = nn.Linear(channels, expansion, bias=False)
        self.log_rate = uniform(1, channels, expansion)
        self.skip = nn.Parameter(torch.ones(channels))

    def forward(self, x):
        delta = F.softplus(self.interval(x))
        sequences = [delta, delta * x, self.writer(x), self.reader(x)]
        return self.scan([self.log_rate.shape], sequences, -self.log_rate.exp()) + self.skip * x

    @staticmethod
    def step(states, inputs, rate):
        delta, driven, writer, reader = inputs
        h = (delta[..., None] * rate).exp() * states[0] + driven[..., None] * writer[:, None]
        return (h,), (h * reader[:, None]).sum(2)


class ConvLSTM(Recurrent):
    def __init__(self, channels, hidden):
        super().__init__()
        self.hidden = hidden
        self.gates = nn.Conv2d(channels + hidden, 4 * hidden, 3, padding=1)
        self.head = nn.Linear(hidden, CLASSES)

    def forward(self, x):
        pooled = self.scan([[self.hidden, *x.shape[3:]]] * 2, [x], narrowed(self.gates.weight), self.gates.bias)
        return self.head(pooled).flatten(0, 1)

    @staticmethod
    def step(states, inputs, weight, bias):
        c, gate = lstm_gates(F.conv2d(torch.cat([inputs[0], states[0]], 1), weight, bias, padding=1), states[1])
        h = gate * c.tanh()
        return (h, c), h.mean((2, 3))


class Seq2Seq(Recurrent):
    def __init__(self, vocabulary, width, hidden):
        super().__init__()
        self.source = nn.Embedding(vocabulary, width)
        self.target = nn.Embedding(vocabulary, width)
        self.encoder = nn.GRU(width, hidden // 2, bidirectional=True)
        self.input = nn.Linear(width + hidden, 4 * hidden)
        self.state = nn.Linear(hidden, 4 * hidden, bias=False)
        self.head = nn.Linear(hidden, vocabulary)

    def forward(self, tokens):
        hidden = self.state.in_features
        memory = self.encoder(self.source(tokens[0]))[0].transpose(0, 1).contiguous()
        from_token, from_context = self.input.weight.split([self.target.embedding_dim, hidden], 1)
        driven = F.linear(self.target(tokens[1]), from_token, self.input.bias)
        weight = torch.cat([from_context, self.state.weight], 1)
        return self.head(self.scan([[hidden]] * 2, [driven], narrowed(memory), narrowed(weight))).flatten(0, 1)

    @staticmethod
    def step(states, inputs, memory, weight):
        h, c = states
        attention = torch.bmm(memory, h[:, :, None]).softmax(1)
        context = torch.bmm(attention.transpose(1, 2), memory).squeeze(1)
        c, gate = lstm_gates(inputs[0] + F.linear(torch.cat([context.to(h.dtype), h], 1), weight), c)
        h = gate * c.tanh()
        return (h, c), h


class Labeller(nn.Module):
    def __init__(self, cell, hidden):
        super().__init__()
        self.cell = cell
        self.head = nn.Linear(hidden, CLASSES)

    def forward(self, x):
        return self.head(self.cell(x)).flatten(0, 1)


def twice(layer):
    return lambda width, hidden: nn.Sequential(layer(width, hidden), layer(hidden, hidden))


def batch_on(device, on_gpu):
    return on_gpu // 4 if device == "cpu" else on_gpu


def labeller(layer, steps, batch, width, hidden):
    def workload(device):
        rows = batch_on(device, batch)
        return Labeller(layer(width, hidden), hidden), torch.randn(steps, rows, width), torch.randint(CLASSES, [steps * rows]), "adam"

    return workload


def seq2seq(device):
    steps, rows, vocabulary = 40, batch_on(device, 64), 4000
    tokens = torch.randint(vocabulary, [3, steps, rows])
    return Seq2Seq(vocabulary, 128, 256), tokens[:2], tokens[2].flatten(), "adam"


def video(model, steps, batch, channels, side, hidden):
    def workload(device):
        rows = batch_on(device, batch)
        return model(channels, hidden), torch.randn(steps, rows, channels, side, side), torch.randint(CLASSES, [steps * rows]), "adam"

    return workload


WORKLOADS = {
    "builtin-lstm": labeller(BuiltInLSTM, 128, 64, 128, 256),
    "scan-lstm": labeller(ScanLSTM, 128, 64, 128, 256),
    "ln-lstm": labeller(LayerNormLSTM, 128, 64, 128, 256),
    "min-gru": labeller(twice(MinGRU), 1024, 16, 256, 256),
    "seq2seq": seq2seq,
    "gatewise-gru": labeller(GatewiseGRU, 200, 32, 96, 192),
    "slstm": labeller(SLSTM, 256, 32, 192, 384),
    "lem": labeller(LEM, 500, 48, 32, 128),
    "sru": labeller(twice(SRU), 256, 32, 512, 512),
    "selective-scan": labeller(SelectiveScan, 512, 16, 192, 192),
    "mlstm": labeller(MLSTM, 192, 32, 128, 128),
    "conv-lstm": video(ConvLSTM, 20, 16, 8, 16, 32),
}
