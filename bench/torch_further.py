"""The workloads of further.go, written as those of torch_cells.py are."""
import torch
from torch import nn
from torch.nn import functional as F

from torch_cells import CLASSES, HEADS, Recurrent, blend, labeller, narrowed, twice, uniform, video


def joined(width, hidden, outputs):
    return nn.ModuleDict({"input": nn.Linear(width, outputs), "state": nn.Linear(hidden, outputs, bias=False)})


class PeepholeLSTM(Recurrent):
    def __init__(self, width, hidden):
        super().__init__()
        self.sizes = [width, hidden]
        self.gates = nn.Linear(width + hidden, 4 * hidden)
        self.peepholes = uniform(0.1, 3, hidden)

    def forward(self, x):
        from_input, from_state = self.gates.weight.split(self.sizes, 1)
        driven = F.linear(x, from_input, self.gates.bias)
        return self.scan([self.sizes[1:]] * 2, [driven], narrowed(from_state.contiguous()), *self.peepholes)

    @staticmethod
    def step(states, inputs, weight, *peepholes):
        h, c = states
        keep, write, output, candidate = (inputs[0] + F.linear(h, weight)).chunk(4, 1)
        c = keep.addcmul(peepholes[0], c).sigmoid() * c + write.addcmul(peepholes[1], c).sigmoid() * candidate.tanh()
        h = output.addcmul(peepholes[2], c).sigmoid() * c.tanh()
        return (h, c), h


class IndRNN(Recurrent):
    def __init__(self, width, hidden):
        super().__init__()
        self.input = nn.Linear(width, hidden)
        self.decay = uniform(1, hidden)

    def forward(self, x):
        return self.scan([self.decay.shape], [self.input(x)], self.decay)

    @staticmethod
    def step(states, inputs, decay):
        h = torch.addcmul(inputs[0], decay, states[0]).relu()
        return (h,), h


class RWKV(Recurrent):
    def __init__(self, width, _):
        super().__init__()
        self.mixes = uniform(1, 3, width)
        self.key = nn.Linear(width, width, bias=False)
        self.value = nn.Linear(width, width, bias=False)
        self.receptance = nn.Linear(width, width, bias=False)
        self.log_decay = uniform(1, width)
        self.bonus = uniform(1, width)

    def forward(self, x):
        before = F.pad(x[:-1], (0, 0, 0, 0, 1, 0))
        key, value, receptance = (layer(before.lerp(x, mix)) for layer, mix in zip(self.children(), self.mixes))
        return receptance.sigmoid() * self.scan([self.bonus.shape] * 3, [key, key + self.bonus, value], self.log_decay.exp())

    @staticmethod
    def step(states, inputs, decay):
        numerator, denominator, exponent = states
        key, favoured, value = inputs

        def weigh(past, present):
            largest = torch.maximum(past, present)
            keep, write = (past - largest).exp(), (present - largest).exp()
            return keep * numerator + write * value, keep * denominator + write, largest

        above, below, _ = weigh(exponent, favoured)
        return weigh(exponent - decay, key), above / below


class GatedLRU(Recurrent):
    def __init__(self, width, _):
        super().__init__()
        self.recurrence = nn.Linear(width, width)
        self.input = nn.Linear(width, width)
        self.rate = uniform(1, width)

    def forward(self, x):
        log_decay = -8 * F.softplus(self.rate) * self.recurrence(x).sigmoid()
        gain = (-(2 * log_decay).expm1()).sqrt()
        return self.scan([self.rate.shape], [log_decay.exp(), gain * self.input(x).sigmoid() * x])

    @staticmethod
    def step(states, inputs):
        h = torch.addcmul(inputs[1], inputs[0], states[0])
        return (h,), h


class Highway(Recurrent):
    def __init__(self, width, hidden):
        super().__init__()
        self.input = nn.Linear(width, 2 * hidden, bias=False)
        self.first, self.second, self.third = (nn.Linear(hidden, 2 * hidden) for _ in range(3))

    def forward(self, x):
        weights = [narrowed(layer.weight) for layer in (self.first, self.second, self.third)]
        driven = F.linear(x, self.input.weight, self.first.bias)
        return self.scan([[self.first.in_features]], [driven], weights, [self.second.bias, self.third.bias])

    @staticmethod
    def step(states, inputs, weights, biases):
        s, = states
        for weight, bias in zip(weights, [inputs[0], *biases]):
            candidate, gate = torch.addmm(bias, s, weight.T).chunk(2, 1)
            s = blend(s, candidate.tanh(), gate.sigmoid())
        return (s,), s


class ClosedForm(Recurrent):
    def __init__(self, width, hidden):
        super().__init__()
        self.sizes = [width, hidden]
        self.backbone = nn.Linear(width + hidden, 2 * hidden)
        self.early, self.late, self.rate, self.offset = (nn.Linear(2 * hidden, hidden) for _ in range(4))

    def forward(self, x):
        from_input, from_state = self.backbone.weight.split(self.sizes, 1)
        _, *parts = self.children()
        weight, bias = torch.cat([part.weight for part in parts]), torch.cat([part.bias for part in parts])
        sequences = [F.linear(x, from_input, self.backbone.bias), x[..., :1]]
        return self.scan([self.sizes[1:]], sequences, narrowed(from_state.contiguous()), narrowed(weight), bias)

    @staticmethod
    def step(states, inputs, from_state, weight, bias):
        early, late, rate, offset = F.linear(F.silu(inputs[0] + F.linear(states[0], from_state)), weight, bias).chunk(4, 1)
        h = blend(early.tanh(), late.tanh(), offset.addcmul(rate, inputs[1]).sigmoid())
        return (h,), h


class DeltaRule(Recurrent):
    def __init__(self, width, hidden):
        super().__init__()
        self.head_width = hidden // HEADS
        self.vectors = nn.Linear(width, 3 * hidden, bias=False)
        self.strength = nn.Linear(width, HEADS)

    def forward(self, x):
        query, key, value = self.vectors(x).unflatten(2, (HEADS, -1)).chunk(3, 3)
        sequences = [query, F.normalize(key, dim=3), value, self.strength(x).sigmoid()[..., None]]
        return self.scan([[HEADS, self.head_width, self.head_width]], sequences).flatten(2)

    @staticmethod
    def step(states, inputs):
        memory, = states
        query, key, value, rate = inputs
        correction = rate * (value - (memory @ key[..., None]).squeeze(3))
        memory = memory.addcmul(correction[..., None], key[..., None, :])
        return (memory,), (memory @ query[..., None]).squeeze(3)


class OrderedNeurons(Recurrent):
    CHUNK = 4

    def __init__(self, width, hidden):
        super().__init__()
        self.hidden = hidden
        self.gates = joined(width, hidden, 4 * hidden)
        self.masters = joined(width, hidden, 2 * hidden // self.CHUNK)

    def forward(self, x):
        shapes = [[self.hidden], [self.hidden // self.CHUNK, self.CHUNK]]
        weights = narrowed(self.gates.state.weight), narrowed(self.masters.state.weight)
        return self.scan(shapes, [self.gates.input(x), self.masters.input(x)], *weights)

    @staticmethod
    def step(states, inputs, gates, masters):
        h, c = states
        may_keep, rising = (inputs[1] + F.linear(h, masters)).unflatten(1, (2, -1)).softmax(2).cumsum(2)[..., None].unbind(1)
        may_write = 1 - rising
        both = may_keep * may_write
        write, keep, candidate, output = (inputs[0] + F.linear(h, gates)).unflatten(1, (4, *c.shape[1:])).unbind(1)
        c = (may_keep - both).addcmul(keep.sigmoid(), both) * c + (may_write - both).addcmul(write.sigmoid(), both) * candidate.tanh()
        h = (output.sigmoid() * c.tanh()).flatten(1)
        return (h, c), h


class FastWeights(Recurrent):
    def __init__(self, width, hidden):
        super().__init__()
        self.hidden = hidden
        self.slow = joined(width, hidden, hidden)
        self.norm = nn.LayerNorm(hidden)

    def forward(self, x):
        shapes = [[self.hidden], [self.hidden] * 2]
        return self.scan(shapes, [self.slow.input(x)], narrowed(self.slow.state.weight), *self.norm.parameters())

    @staticmethod
    def step(states, inputs, weight, scale, bias):
        h, fast = states
        fast = torch.baddbmm(fast, h[:, :, None], h[:, None], beta=0.9, alpha=h.shape[1]**-0.5)
        boundary = inputs[0] + F.linear(h, weight)
        h = F.layer_norm(boundary + torch.bmm(fast, boundary.tanh()[..., None]).squeeze(2), scale.shape, scale, bias).tanh()
        return (h, fast), h


class ConvGRU(Recurrent):
    def __init__(self, channels, hidden):
        super().__init__()
        self.hidden = hidden
        self.gates = nn.Conv2d(channels + hidden, 2 * hidden, 3, padding=1)
        self.candidate = nn.Conv2d(channels + hidden, hidden, 3, padding=1)
        self.head = nn.Linear(hidden, CLASSES)

    def forward(self, x):
        filters = [(narrowed(layer.weight), layer.bias) for layer in (self.gates, self.candidate)]
        return self.head(self.scan([[self.hidden, *x.shape[3:]]], [x], *filters)).flatten(0, 1)

    @staticmethod
    def step(states, inputs, gates, candidate):
        h, = states
        reset, update = F.conv2d(torch.cat([inputs[0], h], 1), *gates, padding=1).sigmoid().chunk(2, 1)
        h = blend(h, F.conv2d(torch.cat([inputs[0], reset * h], 1), *candidate, padding=1).tanh(), update)
        return (h,), h.mean((2, 3))


WORKLOADS = {
    "peephole-lstm": labeller(PeepholeLSTM, 150, 40, 40, 200),
    "indrnn": labeller(twice(IndRNN), 784, 128, 8, 128),
    "rwkv": labeller(RWKV, 384, 24, 160, 160),
    "rg-lru": labeller(GatedLRU, 600, 20, 144, 144),
    "highway": labeller(Highway, 100, 80, 64, 176),
    "cfc": labeller(ClosedForm, 300, 64, 17, 64),
    "delta-rule": labeller(DeltaRule, 256, 16, 192, 192),
    "on-lstm": labeller(OrderedNeurons, 70, 40, 100, 240),
    "fast-weights": labeller(FastWeights, 60, 128, 37, 50),
    "conv-gru": video(ConvGRU, 16, 24, 4, 12, 24),
}
