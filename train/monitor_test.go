package train_test

import (
	"encoding/json"
	"encoding/xml"
	"math"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/volute-ml/volute/internal/testing/testdevice"
	"github.com/volute-ml/volute/train"
)

func TestALogGetsPlainLines(t *testing.T) {
	var log strings.Builder
	trainer, _ := job{Steps: 30}.start(t, testdevice.Open(t, "cpu"), func(c *train.Config) { c.Progress = &log })
	require.NoError(t, fit(t.Context(), trainer))
	require.NoError(t, trainer.Record("val_loss", 0.5))
	assert.Regexp(t, `^(step \d+/30  loss [\d.]+  [\d.]+ steps/s  \w+ left\n)*step 30/30 .*\nstep 30  val_loss 0.5000\n$`, log.String())
}

// resumedBoard records a run that dies after step 8, and resumes from step 4 with
// another rate. It returns the steps and values that should be left of each name.
func resumedBoard(t *testing.T) (*train.TensorBoard, map[string][][2]float32) {
	d, dir, want := testdevice.Open(t, "cpu"), t.TempDir(), map[string][][2]float32{}
	note := monitorFunc(func(step int, values map[string]float64) error {
		for name, value := range values {
			want[name] = append(want[name][:step/2-1], [2]float32{float32(step), float32(value)})
		}
		return nil
	})
	for _, steps := range []int{8, 6} {
		trainer, _ := job{Steps: steps, Checkpoints: train.Checkpoints{Dir: dir, Every: 4}}.start(t, d, func(c *train.Config) {
			c.ReportEvery, c.Monitors, c.Optimizer = 2, []train.Monitor{&train.TensorBoard{Dir: dir}, note}, train.Adam{Rate: 0.01 * float64(steps)}
		})
		require.NoError(t, fit(t.Context(), trainer))
		require.NoError(t, trainer.Close())
		require.NoError(t, os.Remove(filepath.Join(dir, stepFile(steps))))
	}
	require.Len(t, want["loss"], 3)
	return &train.TensorBoard{Dir: dir}, want
}

const readWithTensorBoard = `
import json, sys
from tensorboard.backend.event_processing.plugin_event_accumulator import EventAccumulator
from tensorboard.util.tensor_util import make_ndarray
events = EventAccumulator(sys.argv[1]).Reload()
print(json.dumps({tag: [[e.step, make_ndarray(e.tensor_proto).item()] for e in events.Tensors(tag)] for tag in events.Tags()["tensors"]}))`

func TestTensorBoardReadsAResumedRun(t *testing.T) {
	python := os.Getenv("VOLUTE_PYTHON")
	if python == "" {
		t.Skip("set VOLUTE_PYTHON to a Python with TensorBoard")
	}
	board, want := resumedBoard(t)
	output, err := exec.CommandContext(t.Context(), python, "-c", readWithTensorBoard, board.Dir).Output()
	require.NoError(t, err)
	var got map[string][][2]float32
	require.NoError(t, json.Unmarshal(output, &got))
	assert.Equal(t, want, got)
}

type picture struct {
	Lines []struct {
		Points string `xml:"points,attr"`
	} `xml:"polyline"`
	Texts []string `xml:"text"`
}

func draw(t *testing.T, board *train.TensorBoard) (p picture) {
	path := filepath.Join(t.TempDir(), "loss.svg")
	require.NoError(t, board.Draw(path))
	svg, err := os.ReadFile(path)
	require.NoError(t, err)
	require.NotContains(t, string(svg), "NaN")
	require.NoError(t, xml.Unmarshal(svg, &p))
	return p
}

func TestTheCurveSpansAResume(t *testing.T) {
	board, _ := resumedBoard(t)
	files, err := filepath.Glob(filepath.Join(board.Dir, "events.*"))
	require.NoError(t, err)
	info, err := os.Stat(files[0])
	require.NoError(t, err)
	require.NoError(t, os.Truncate(files[0], info.Size()-3)) // as when a process dies
	lines := draw(t, board).Lines
	require.Len(t, lines, 1)
	assert.Len(t, strings.Fields(lines[0].Points), 3)
}

func TestAnyNamesAndValuesCanBeDrawn(t *testing.T) {
	board := &train.TensorBoard{Dir: t.TempDir()}
	require.ErrorContains(t, board.Draw(filepath.Join(board.Dir, "loss.svg")), "no loss has been recorded")
	const name = `</text><script>loss & "`
	require.NoError(t, board.Record(0, map[string]float64{name: 0}))
	assert.Contains(t, draw(t, board).Texts, strings.ReplaceAll(name, `"`, `\"`)+" 0")
	for step := range 2000 {
		require.NoError(t, board.Record(step, map[string]float64{"loss": []float64{math.NaN(), math.Inf(1), -3e38, 3e38}[step%4]}))
	}
	assert.Len(t, strings.Fields(draw(t, board).Lines[1].Points), 501)
}
