package main

// The registers of the pooling kernels.
const (
	poolImage gpr = 1 + iota
	poolPooled
	poolArgmax
	poolPixels
	poolChannel
	poolRun
	poolTap // the run's entry in Taps
	poolRunsLeft
	poolAt
	poolDepth
	poolStep
	poolSpare
	poolBytes // of the channels
)

const (
	poolValue vec = iota
	poolWinner
	poolElement
	poolNumber // the tap's
	poolOne
	poolTemp // and the next
)

// pooler writes the kernels on micro.Windows.
type pooler struct {
	machine
	field  fieldFunc
	argmax bool
}

func writePool(argmax bool) func(machine, fieldFunc) {
	return func(m machine, field fieldFunc) { pooler{m, field, argmax}.forward() }
}

func writeUnpool(argmax bool) func(machine, fieldFunc) {
	return func(m machine, field fieldFunc) { pooler{m, field, argmax}.backward() }
}

func (p pooler) forward() {
	const minusInfinity = 0xff800000
	const lowest = poolTemp + 2
	p.splat(lowest, minusInfinity)
	p.eachVector(func() {
		if p.argmax {
			p.moveVec(poolValue, lowest)
			p.broadcast(poolWinner, at(poolTap, 0))
		} else {
			p.zero(poolValue)
		}
		loadBytes(p, poolSpare, p.field("Ahead"))
		p.eachTap(func() {
			p.prefetch(addr{base: poolAt, index: poolSpare})
			if p.argmax {
				p.keepLarger(poolValue, poolWinner, poolElement, poolNumber, poolTemp)
			} else {
				p.addVec(poolValue, poolValue, poolElement)
			}
		})
		p.storeVec(addr{base: poolPooled, index: poolChannel}, poolValue)
		if p.argmax {
			p.load(poolSpare, p.field("Argmax"))
			p.branch(poolSpare, eq, 0, "stored")
			p.storeBytes(p.argmaxAt(), poolWinner, poolTemp)
			p.label("stored")
		}
	})
}

func (p pooler) backward() {
	p.eachVector(func() {
		p.loadVec(poolValue, addr{base: poolPooled, index: poolChannel})
		if p.argmax {
			p.loadBytes(poolWinner, p.argmaxAt())
		}
		p.eachTap(func() {
			share := poolValue
			if p.argmax {
				share = poolTemp
				p.keepWhereEqual(share, poolValue, poolWinner, poolNumber)
			}
			p.addVec(poolElement, poolElement, share)
			p.storeVec(at(poolAt, 0), poolElement)
		})
	})
}

func (p pooler) argmaxAt() addr {
	p.move(poolSpare, poolChannel)
	p.shiftRight(poolSpare, 2)
	return addr{base: poolArgmax, index: poolSpare}
}

// eachVector loops over the pooled pixels and their channels.
func (p pooler) eachVector(body func()) {
	p.splat(poolOne, 1)
	p.load(poolImage, p.field("Image"))
	p.load(poolPooled, p.field("Pooled"))
	p.load(poolArgmax, p.field("Argmax"))
	p.load(poolPixels, p.field("Count"))
	loadBytes(p, poolStep, p.field("Step"))
	loadBytes(p, poolBytes, p.field("Channels"))
	p.label("pixel")
	p.set(poolChannel, 0)
	p.label("vector")
	p.load(poolTap, p.field("Taps"))
	body()
	p.addImm(poolChannel, vectorBytes(p, 1))
	p.move(poolSpare, poolBytes)
	p.sub(poolSpare, poolChannel)
	p.branch(poolSpare, gt, 0, "vector")
	loadBytes(p, poolSpare, p.field("ImageStride"))
	p.add(poolImage, poolSpare)
	p.addMem(poolArgmax, p.field("PooledStride"))
	loadBytes(p, poolSpare, p.field("PooledStride"))
	p.add(poolPooled, poolSpare)
	p.countDown(poolPixels, 1, "pixel")
}

// eachTap loops over a window, with each element in poolElement.
func (p pooler) eachTap(body func()) {
	p.load(poolRun, p.field("Runs"))
	p.load(poolRunsLeft, p.field("Runs").length())
	p.label("run")
	loadBytes(p, poolAt, at(poolRun, 0))
	p.add(poolAt, poolImage)
	p.add(poolAt, poolChannel)
	p.load(poolDepth, p.field("Depth"))
	if p.argmax {
		p.broadcast(poolNumber, at(poolTap, 0))
		p.addImm(poolTap, 4)
	}
	p.label("tap")
	p.loadVec(poolElement, at(poolAt, 0))
	body()
	if p.argmax {
		p.addInts(poolNumber, poolOne)
	}
	p.add(poolAt, poolStep)
	p.countDown(poolDepth, 1, "tap")
	p.addImm(poolRun, word)
	p.countDown(poolRunsLeft, 1, "run")
}
