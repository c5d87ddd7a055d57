//go:build unix

package train_test

import (
	"bufio"
	"cmp"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"math"
	"math/rand/v2"
	"os"
	"os/exec"
	"os/signal"
	"path/filepath"
	"strings"
	"syscall"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"gorgonia.org/gorgonia"

	"github.com/volute-ml/volute/checkpoint"
	"github.com/volute-ml/volute/data"
	"github.com/volute-ml/volute/device"
	"github.com/volute-ml/volute/distributed"
	"github.com/volute-ml/volute/internal/files/atomicfile"
	"github.com/volute-ml/volute/internal/testing/modeltest"
	"github.com/volute-ml/volute/internal/testing/testdevice"
	"github.com/volute-ml/volute/ops"
	"github.com/volute-ml/volute/train"
)

// program is a user's program, which the test binary becomes when it is given one.
type program struct {
	Job    job
	Device string
	Out    string // a folder for each rank's last weights
	// Pause, unless 0, is after how many of its own steps it waits for a signal.
	Pause int
	// BatchSize, unless 0, replaces the loader's.
	BatchSize int
	// OwnLoop has it call Step instead of FitFrom.
	OwnLoop bool
	// Epochs has it call FitEpochs, and Pause then counts the batches that it makes.
	Epochs bool
	// FileLimit, unless 0, is how many bytes of a file the disk has room for.
	FileLimit uint64
	// Fault is what goes wrong on the last rank, mostly at faultStep.
	Fault string
}

const (
	programVariable = "VOLUTE_TEST_PROGRAM"
	faultStep       = 7
)

func TestMain(m *testing.M) {
	description := os.Getenv(programVariable)
	if description == "" {
		os.Exit(m.Run())
	}
	var p program
	ctx, _ := signal.NotifyContext(context.Background(), os.Interrupt, syscall.SIGTERM)
	if err := cmp.Or(json.Unmarshal([]byte(description), &p), p.main(ctx)); err != nil {
		fmt.Printf("rank %d failed: %v\n", distributed.Rank(), err)
		os.Exit(1)
	}
}

func (p *program) main(ctx context.Context) error {
	if distributed.Rank() != distributed.Size()-1 {
		p.Fault = ""
	}
	if p.FileLimit > 0 {
		if err := syscall.Setrlimit(syscall.RLIMIT_FSIZE, &syscall.Rlimit{Cur: p.FileLimit, Max: p.FileLimit}); err != nil {
			return err
		}
	}
	if p.Device == "cuda" { // NCCL refuses two ranks on one GPU unless it takes them for two hosts
		os.Setenv("NCCL_HOSTID", fmt.Sprint("host", distributed.Rank()))
	}
	dev, err := device.Open(cmp.Or(p.Device, "cpu"))
	if err != nil {
		return err
	}
	defer dev.Close()
	if p.Epochs {
		return p.fitEpochs(ctx, dev)
	}

	j := p.Job
	if j.Seed += uint64(distributed.Rank()); p.Fault == "model" { // ranks start from other weights
		j.Hidden = 16
	}
	m, loss := j.model()
	config := j.config()
	config.Progress = os.Stdout
	trainer, err := train.New(dev, m.Parameters(), func(tokens, lengths, labels *gorgonia.Node) *gorgonia.Node {
		if p.Fault == "nan" && tokens.Shape()[1] == 1 { // in the epoch's last batch
			return ops.Scale(loss(tokens, lengths, labels), math.NaN())
		}
		if p.Fault == "sum" {
			return ops.Sum(ops.Stack(0, loss(tokens, lengths, labels)))
		}
		return loss(tokens, lengths, labels)
	}, config)
	if err != nil {
		return err
	}
	defer trainer.Close()
	if err := p.fit(ctx, trainer); err != nil {
		return err
	}

	evaluator, err := train.NewEvaluator(dev, loss, config.Config)
	if err != nil {
		return err
	}
	defer evaluator.Close()
	means, err := evaluator.Run(ctx, tagged(1).All())
	if err != nil {
		return err
	}
	if j.Checkpoints.Dir != "" {
		_, err = trainer.SaveIfBest(means[0])
	}
	metrics, fault := trainer.Metrics()
	fmt.Printf("rank %d ends with %v %v %v\n", distributed.Rank(), means[0], metrics.Loss, metrics.GradientNorm)
	return errors.Join(err, fault, checkpoint.Save(p.weights(distributed.Rank()), m.Parameters()))
}

func (p *program) fit(ctx context.Context, trainer *train.Trainer) error {
	ctx, cancel := context.WithCancel(ctx)
	defer cancel()
	first := trainer.Position()
	if p.OwnLoop {
		return p.step(ctx, trainer)
	}
	for step, err := range trainer.FitFrom(ctx, p.batches) {
		if err != nil {
			return err
		}
		if p.Pause > 0 {
			fmt.Println("stepped")
		}
		switch {
		case step-first == p.Pause:
			<-ctx.Done()
		case step != faultStep:
		case p.Fault == "kill":
			return syscall.Kill(os.Getpid(), syscall.SIGKILL)
		case p.Fault == "cancel":
			cancel()
		case p.Fault == "return":
			return errors.New("an error of the program's own")
		}
	}
	return nil
}

func (p *program) step(ctx context.Context, trainer *train.Trainer) error {
	for batch, err := range p.batches(trainer.Position()) {
		if err == nil {
			err = trainer.Step(ctx, batch...)
		}
		if err != nil || trainer.Position() == p.Job.Steps {
			return err
		}
	}
	return nil
}

func (p *program) batches(position int) data.Batches {
	loader := tagged(data.Forever)
	loader.BatchSize = cmp.Or(p.BatchSize, loader.BatchSize)
	return func(yield func(data.Batch, error) bool) {
		for batch, err := range loader.From(position) {
			switch position++; {
			case position == faultStep && p.Fault == "data":
				batch, err = nil, errors.New("the file is unreadable")
			case position == faultStep && p.Fault == "token":
				batch[0].Data().([]int32)[0] = 1 << 20
			case position > faultStep && p.Fault == "short":
				return
			}
			if !yield(batch, err) {
				return
			}
		}
	}
}

func (p *program) weights(rank int) string {
	return filepath.Join(p.Out, fmt.Sprintf("rank-%d.safetensors", rank))
}

// command returns what starts the program, through a launcher if one is given. A
// program that hangs is ended.
func (p *program) command(t *testing.T, launcher ...string) *exec.Cmd {
	p.Out = t.TempDir()
	description, err := json.Marshal(p)
	require.NoError(t, err)
	ctx, cancel := context.WithTimeout(t.Context(), 2*time.Minute)
	t.Cleanup(cancel)
	launcher = append(launcher, os.Args[0])
	cmd := exec.CommandContext(ctx, launcher[0], launcher[1:]...)
	cmd.Env = append(os.Environ(), programVariable+"="+string(description))
	cmd.Cancel, cmd.WaitDelay = func() error {
		t.Error("the program hangs")
		return cmd.Process.Signal(syscall.SIGTERM)
	}, 5*time.Second
	return cmd
}

func succeed(t *testing.T, cmd *exec.Cmd) string {
	output, err := cmd.CombinedOutput()
	require.NoError(t, err, "%s", output)
	return string(output)
}

func fail(t *testing.T, cmd *exec.Cmd) string {
	output, err := cmd.CombinedOutput()
	require.ErrorAs(t, err, new(*exec.ExitError), "%s", output)
	return string(output)
}

// watch starts a program that pauses, and returns once it has made some steps.
func watch(t *testing.T, cmd *exec.Cmd, steps int) *bufio.Scanner {
	pipe, err := cmd.StdoutPipe()
	require.NoError(t, err)
	require.NoError(t, cmd.Start())
	lines := bufio.NewScanner(pipe)
	for steps > 0 {
		last := lines.Text()
		require.True(t, lines.Scan(), "the program ended with %q", last)
		if lines.Text() == "stepped" {
			steps--
		}
	}
	return lines
}

func partialFiles(dir string) []string {
	paths, _ := filepath.Glob(filepath.Join(dir, "*"+atomicfile.Partial))
	return paths
}

func TestTrainingThatIsKilledFiftyTimesEndsTheSameToTheBit(t *testing.T) {
	const kills, stepsEach = 50, 5
	unbroken := job{Steps: kills*stepsEach + 10, Accumulate: 3, Dropout: 0.3, Norm: true, Large: true}
	p, dir := program{Job: unbroken, Pause: stepsEach}, t.TempDir()
	p.Job.Checkpoints = train.Checkpoints{Dir: dir, Every: 1, Keep: 1}
	random, duringSaves := rand.New(rand.NewPCG(1, 2)), 0
	for kill := range kills {
		cmd := p.command(t)
		watch(t, cmd, min(kill%10, 1+random.IntN(stepsEach-1))) // one in ten dies as it starts or resumes
		for limit := time.Now().Add(time.Duration(random.Int64N(int64(40 * time.Millisecond)))); time.Now().Before(limit); time.Sleep(50 * time.Microsecond) {
			if kill%3 == 1 && partialFiles(dir) != nil {
				break
			}
		}
		require.NoError(t, cmd.Process.Kill())
		require.ErrorContains(t, cmd.Wait(), "killed")
		duringSaves += len(partialFiles(dir))
	}
	t.Logf("%d kills came during a save", duringSaves)
	assert.Positive(t, duringSaves)

	p.Pause, p.Job.Checkpoints.Every = 0, 100
	assert.Contains(t, succeed(t, p.command(t)), "resuming from")
	assert.Empty(t, partialFiles(dir))
	assert.Equal(t, modeltest.Values(t, unbroken.run(t, testdevice.Open(t, "cpu"))...), unbroken.read(t, p.weights(0)))
}

func TestAnInterruptSavesAndExits(t *testing.T) {
	p := program{Job: job{Steps: 20, Checkpoints: train.Checkpoints{Dir: t.TempDir()}}, Pause: 6}
	cmd := p.command(t)
	lines := watch(t, cmd, p.Pause)
	require.NoError(t, cmd.Process.Signal(os.Interrupt))
	var rest strings.Builder
	for lines.Scan() {
		rest.WriteString(lines.Text())
	}
	require.ErrorContains(t, cmd.Wait(), "exit status 1")
	assert.Contains(t, rest.String(), "stopped after step 6, which is saved in "+p.Job.Checkpoints.Dir)
	assert.Equal(t, []string{stepFile(6)}, saved(t, p.Job.Checkpoints.Dir))
}

func TestAFullDiskLosesNoCheckpoint(t *testing.T) {
	d, dir := testdevice.Open(t, "cpu"), t.TempDir()
	j := job{Steps: 4, Checkpoints: train.Checkpoints{Dir: dir, Every: 2, Keep: 1}}
	j.run(t, d)
	j.Steps = 10
	p := program{Job: j, FileLimit: 10_000}
	assert.Regexp(t, "saving .*"+stepFile(6)+": .*file too large", fail(t, p.command(t)))
	assert.Equal(t, []string{stepFile(4)}, saved(t, dir))
	assert.Equal(t, modeltest.Values(t, job{Steps: 10}.run(t, d)...), modeltest.Values(t, j.run(t, d)...))
}
