# A stack with every option, step by step, for autograd to differentiate. It
# follows c, a dict of rnn.Config's fields. x holds the input, the lengths, the
# two states and then the weights.
LSTM, GRU, RESET_BEFORE, TANH, RELU = range(5)
FORWARD, REVERSE, CONCATENATED, SUMMED = range(4)
cell, directions = c["Cell"], 2 if c["Direction"] >= CONCATENATED else 1
inputs, lengths, h0, c0 = x[:4]
inputs = inputs.transpose(0, 1) if c["BatchMajor"] else inputs
steps, batch, _ = inputs.shape
lengths = torch.full([batch], steps) if lengths is None else lengths


def function(Kind, Alpha=0, Beta=0):
    return [
        torch.sigmoid, torch.tanh, torch.relu,
        lambda v: Alpha * v + Beta,
        lambda v: F.leaky_relu(v, Alpha),
        lambda v: F.threshold(v, Alpha, 0),
        lambda v: Alpha * torch.tanh(Beta * v),
        lambda v: (Alpha * v + Beta).clamp(0, 1),
        lambda v: F.elu(v, Alpha),
        F.softsign, F.softplus,
    ][Kind - 1]


def functions(direction):
    usual = {LSTM: [1, 2, 2], GRU: [1, 2], RESET_BEFORE: [1, 2], TANH: [2], RELU: [3]}[cell]
    given = c["Activations"] or [{"Kind": kind} for kind in usual]
    return [function(**a) for a in (given[-len(usual):] if direction else given[:len(usual)])]


def limit(v, bound):
    return v.clamp(-bound, bound) if bound else v


def step(v, h, state, weights, acts):
    W, R, bW, bR, peep, projection = weights
    gates = len(R) // c["Hidden"]
    gate = lambda which, a: acts[which](limit(a, c["Clip"]))
    wx = (v.repeat(1, gates) if W is None else v @ W.T) + (0 if bW is None else bW)
    recurrent = lambda h: F.linear(h, R, bR).chunk(gates, 1)
    wx, rh = wx.chunk(gates, 1), recurrent(h)
    if cell in (TANH, RELU):
        return gate(0, wx[0] + rh[0]), state
    if cell != LSTM:
        r, z = gate(0, wx[0] + rh[0]), gate(0, wx[1] + rh[1])
        n = gate(1, wx[2] + (r * rh[2] if cell == GRU else recurrent(r * h)[2]))
        return z * h + (1 - z) * n, state
    p = [0, 0, 0] if peep is None else peep.chunk(3)
    i = gate(0, wx[0] + rh[0] + p[0] * state)
    f = 1 - i if c["CoupledGates"] else gate(0, wx[1] + rh[1] + p[1] * state)
    state = limit(f * state + i * gate(1, wx[2] + rh[2]), c["CellClip"])
    h = gate(0, wx[3] + rh[3] + p[2] * state) * acts[2](state)
    return h if projection is None else h @ projection.T, state


def run(sequence, layer, direction):
    number = layer * directions + direction
    h = torch.zeros(batch, c["Projection"] or c["Hidden"]) if h0 is None else h0[number]
    state = torch.zeros(batch, c["Hidden"]) if c0 is None else c0[number]
    ys = [None] * steps
    for t in reversed(range(steps)) if direction or c["Direction"] == REVERSE else range(steps):
        live = (t < lengths)[:, None]
        new_h, new_state = step(sequence[t], h, state, x[4 + 6 * number:][:6], functions(direction))
        h = torch.where(live, new_h.lerp(h, c["Zoneout"]), h)
        state = torch.where(live, new_state.lerp(state, c["CellZoneout"]), state)
        ys[t] = h * live
    return torch.stack(ys), h, state


def join(ys):
    return sum(ys) if c["Direction"] == SUMMED else torch.cat(ys, 2)


ys, hs, states = [inputs] * directions, [], []
for layer in range(c["Layers"]):
    below = ys if layer == 0 or c["Independent"] else [join(ys)] * directions
    ys, h, state = zip(*[run(below[d], layer, d) for d in range(directions)])
    hs, states = hs + list(h), states + list(state)
y = join(ys).transpose(0, 1) if c["BatchMajor"] else join(ys)
return [y, torch.stack(hs), torch.stack(states)][: 3 if cell == LSTM else 2]
