// Package train fits a model's parameters. A training step, from the forward
// pass to the optimizer, is one compiled program that the host does not wait for.
//
// Under mpirun or srun, the processes' trainers train one model together. All must
// then make the same calls of New, Step, Fit, Save, Load, SaveIfBest and Close.
package train

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"
	"time"

	"gorgonia.org/gorgonia"
	"gorgonia.org/tensor"

	"github.com/volute-ml/volute/checkpoint"
	"github.com/volute-ml/volute/device"
	"github.com/volute-ml/volute/graph"
	"github.com/volute-ml/volute/internal/dist/ranks"
	"github.com/volute-ml/volute/internal/gorgonia/nodes"
	"github.com/volute-ml/volute/internal/inspect"
	"github.com/volute-ml/volute/internal/runtime/devices"
	"github.com/volute-ml/volute/internal/runtime/origin"
	"github.com/volute-ml/volute/internal/runtime/variables"
)

// Trainer trains a model. One goroutine uses it at a time, while any number may
// run other functions over the same parameters.
type Trainer struct {
	config     Config
	device     *device.Device
	queued     bool        // whether steps run while the host goes on
	model      nodes.Model // the loss function
	function   *graph.Function
	parameters []*graph.Parameter
	learners   []*learner         // in the parameters' order
	statistics []*graph.Parameter // the running averages, which ranks keep alike
	groups     map[*graph.Parameter]*Group
	rest       *Group // of the parameters that the caller has put in none
	// thawedAt has, for a parameter that was frozen for a time, the number of updates
	// that it missed. Its optimizer counts from there.
	thawedAt map[string]int
	averages shadows // under Config.Average
	// averagedAfter is the number of updates that a run made before it was resumed with averages.
	averagedAfter int
	// best holds the weights of the best validation, if keepsBest.
	best      shadows
	keepsBest bool
	standings map[int]standing // of the calls of FitEpochs, by their passes
	counters
	team    team
	archive *archive // nil without Config.Checkpoints, and on all ranks but 0

	step int // how many have been started, less those known to have failed
	reading
	watch   watch
	skipped bool // see Skipped
	// revisions is what [variables.Revisions] was when calibrations were last looked for.
	revisions uint64
	overwrite overwriteGuard
	// learnt says that some step has had a loss with terms.
	learnt bool

	recent    recent
	diagnosed *NonFiniteError  // the last
	watcher   *inspect.Watcher // made by the first inspection

	outputNames        []string // of the model's outputs after the loss
	unread, unreported means    // by Metrics, and by Fit
	progress           progress
	reported, saved    time.Time
	savedAt            int    // the position of the last checkpoint
	savedNotes         string // and its [Trainer.progressNotes]
	unsaved            bool   // whether Step has been called since
	untold             error  // from a Fit that its caller had left
	closed             bool
}

// learner is a parameter that is trained, with what is kept for it.
type learner struct {
	*graph.Parameter
	group       *Group
	dormant     bool // whether its group is still frozen
	slots       []*graph.Parameter
	accumulated *graph.Parameter // under Config.Accumulate
}

// New returns a trainer that minimizes loss, a model whose first output is a
// scalar. The parameters are all of the model's, as nn.Module lists them; those
// that are frozen now stay as they are. The model runs in training mode. The means of
// its further outputs are reported with the loss, under the names from ops.Watch.
//
// If [Config.Checkpoints] names a folder that holds a checkpoint, the trainer and
// the parameters continue from it.
func New[M graph.Model](dev *device.Device, parameters []*graph.Parameter, loss M, config Config) (*Trainer, error) {
	world, err := ranks.Join()
	if err != nil {
		return nil, err
	}
	if config.Optimizer == nil {
		config.Optimizer = Adam{}
	}
	if world.Rank() != 0 {
		config.Progress = nil
		config.Monitors = nil
	}
	t := &Trainer{
		config: config,
		device: dev,
		model: func(g *gorgonia.ExprGraph, batch []*gorgonia.Node) []*gorgonia.Node {
			return graph.Apply(loss, g, batch...)
		},
		team:     team{World: world},
		progress: progress{w: config.Progress, total: config.Steps},
	}
	err = errors.Join(config.check(), t.add(parameters))
	if loss == nil {
		err = errors.New("the loss is nil")
	}
	if err == nil {
		t.function, err = t.compile()
	}
	err = t.team.Agree(ranks.Starting, err)
	if err == nil {
		err = t.start(dev)
	}
	if err != nil {
		return nil, errors.Join(err, t.free())
	}
	return t, nil
}

func (t *Trainer) compile() (*graph.Function, error) {
	sequel := new(nodes.Sequel)
	return graph.Compile(t.device, func(g *gorgonia.ExprGraph, batch []*gorgonia.Node) []*gorgonia.Node {
		graph.SetTraining(g, true)
		t.build(g, batch, sequel)
		return nil
	}, t.config.Config)
}

// recompile drops the steps that have been compiled. The random numbers go on.
func (t *Trainer) recompile() error {
	fresh, err := t.compile()
	if err != nil {
		return err
	}
	old := t.function
	t.function = fresh
	err = copyValues([]*graph.Parameter{fresh.Random()}, []*graph.Parameter{old.Random()})
	return errors.Join(err, t.closeWatcher(), old.Close())
}

func (t *Trainer) add(parameters []*graph.Parameter) error {
	if err := t.assignGroups(parameters); err != nil {
		return err
	}
	listed := map[*graph.Parameter]bool{}
	named := map[string]bool{}
	for _, p := range parameters {
		switch {
		case p == nil:
			return errors.New("a parameter is nil")
		case listed[p]:
			continue
		case (*variables.Parameter)(p).Err() != nil:
			return (*variables.Parameter)(p).Err()
		case named[p.Name()] && t.config.Checkpoints.Dir != "":
			return fmt.Errorf("two parameters are named %q, so a checkpoint could not tell them apart", p.Name())
		case strings.HasPrefix(p.Name(), checkpoint.Reserved):
			return fmt.Errorf("parameter %q has a name that checkpoints reserve", p.Name())
		case !p.Frozen() && p.Dtype() != tensor.Float32 && p.Dtype() != tensor.Float64:
			return fmt.Errorf("parameter %q has 16 bits, too few to train; keep it in float32 and set Precision", p.Name())
		case !p.Frozen():
			t.learners = append(t.learners, t.newLearner(p))
		case isStatistic(p) && p.Dtype().Size() >= 4:
			t.statistics = append(t.statistics, p)
		}
		t.parameters = append(t.parameters, p)
		listed[p] = true
		named[p.Name()] = true
	}
	if len(t.learners) == 0 {
		return errors.New("there is no parameter that can be trained")
	}
	t.counters = newCounters(len(t.learners))
	t.best = newShadows(bestPrefix, slices.DeleteFunc(slices.Clone(t.parameters), isCarried))
	if t.config.Average > 0 {
		t.averages = newShadows(averagePrefix, t.fitted())
	}
	return nil
}

func isStatistic(p *graph.Parameter) bool { return (*variables.Parameter)(p).Traits().Statistic }

func isCarried(p *graph.Parameter) bool { return (*variables.Parameter)(p).Traits().Carried }

// fitted returns the parameters that training moves: the learners, then the statistics.
func (t *Trainer) fitted() []*graph.Parameter {
	var all []*graph.Parameter
	for _, l := range t.learners {
		all = append(all, l.Parameter)
	}
	return append(all, t.statistics...)
}

func (t *Trainer) newLearner(p *graph.Parameter) *learner {
	l := &learner{Parameter: p, group: t.groups[p]}
	for _, name := range t.slotNames(p) {
		l.slots = append(l.slots, p.Zeros(name))
	}
	if t.accumulates() {
		last := len(l.slots) - 1
		l.accumulated = l.slots[last]
		l.slots = l.slots[:last]
	}
	return l
}

// learnerOf returns p's index among the learners, or -1.
func (t *Trainer) learnerOf(p *graph.Parameter) int {
	return slices.IndexFunc(t.learners, func(l *learner) bool { return l.Parameter == p })
}

func (t *Trainer) accumulates() bool { return t.config.Accumulate > 1 }

// start joins the other ranks and resumes from a checkpoint, if there is one.
func (t *Trainer) start(dev *device.Device) error {
	t.queued = (*devices.Shared)(dev).Driver().Info().Queued
	buckets := newBuckets(t.fitted(), tallyHead+len(t.learners)+2*maxOutputs)
	if err := t.team.form(dev, t.describe(dev), buckets); err != nil {
		return err
	}
	if err := t.adopt(t.resume); err != nil {
		return err
	}
	t.overwrite = overwriteGuard{armed: t.step > 0, loads: t.learnerLoads()}
	return t.team.Agree(ranks.Starting, t.record(nil))
}

// Step trains on one batch: the model's inputs. It does not wait for a GPU but to
// save a checkpoint, and once the batch's shapes are compiled it allocates nothing.
//
// A step that fails on the device is reported by one of the next seven calls, or by
// [Trainer.Metrics] or Close if that comes first. It and the steps since have had no
// effect, and training may go on.
//
// Among several ranks each gives its own share of the batch, which may be no
// inputs at all, and a step makes a few small allocations on the host.
func (t *Trainer) Step(ctx context.Context, batch ...tensor.Tensor) error {
	if err := t.checkStep(origin.Of(batch)); err != nil {
		return err
	}
	if err := t.launch(ctx, batch); err != nil {
		return err
	}
	t.stepped(batch)
	t.unsaved = t.config.Checkpoints.Dir != ""

	const look, save = 0, 1
	votes, err := t.team.Meet(ranks.Stepping, ranks.Votes{
		look: vote(t.watch.lagging),
		save: vote(t.config.Checkpoints.due(t.step, t.saved)),
	}, nil)
	if err != nil || votes == (ranks.Votes{}) {
		return err
	}
	if _, err := t.waitTogether(); err != nil {
		return t.rescue(err)
	}
	if votes[save] != 0 {
		return t.checkpoint()
	}
	return nil
}

// launch starts a step. The caller then moves the cursor past its batch.
func (t *Trainer) launch(ctx context.Context, batch []tensor.Tensor) (err error) {
	if err := t.checkNotOverwritten(); err != nil {
		return err
	}
	t.overwrite.armed = false
	t.dropCalibrations()
	if err := t.wake(); err != nil {
		return err
	}
	if err := t.inspectIfDue(ctx, batch); err != nil {
		return err
	}
	if t.team.Size() > 1 {
		err = t.team.step(ctx, t.function, batch)
	} else {
		err = t.function.Start(ctx, batch...)
	}
	if err != nil {
		return err
	}
	if t.team.Size() == 1 { // ranks get past a failure only by loading
		t.watch.setback = nil
	}
	t.holdBatch(batch)
	t.watch.started(t.step, t.cursor)
	t.step++
	return nil
}

// Position returns how many batches the trainer has been given, before and after
// any checkpoint that it resumed from.
func (t *Trainer) Position() int {
	if t.behind && t.cursor.First.fromLoader() {
		origin.Post(t.cursor.bookmark())
	}
	return t.cursor.Position
}

// Prepare returns the step with a batch on the device, to time or to look into.
func (t *Trainer) Prepare(ctx context.Context, batch ...tensor.Tensor) (*graph.Prepared, error) {
	if t.team.Size() > 1 {
		return nil, errors.New("a step that ranks share cannot be timed or profiled by one; start the program alone")
	}
	return t.function.Prepare(ctx, batch...)
}

// Close frees the trainer's device memory. The parameters keep their values. Under
// [Config.Checkpoints] it saves what Step has done since the last. It
// returns any failure that has not been told: that of a step since the last
// [Trainer.Metrics], or of ending a loop over Fit that was left early.
func (t *Trainer) Close() error {
	if t.closed {
		return nil
	}
	t.closed = true
	origin.Withdraw()
	_, err := t.wait() // before the meeting, so that no rank hangs up on another's last step
	if t.unsaved {
		err = joinNew(err, t.checkpoint())
	}
	_ = t.team.Agree(ranks.Closing, nil) // it is the ranks that wanted to go on that have an error
	return errors.Join(t.untold, err, t.free())
}

func (t *Trainer) free() (err error) {
	if t.function != nil {
		err = t.function.Close()
	}
	return errors.Join(err, t.closeWatcher(), t.team.close(), t.archive.close())
}
