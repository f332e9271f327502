// Streams, events and graphs. Nothing runs until something waits for it.
#include <utility>

#include "driver.h"

using namespace standin;

namespace {

void advance(CUstream stream, size_t until) {
  while (stream->done < until) {
    Work work = std::move(stream->pending.front());
    stream->pending.pop_front();
    stream->done++;
    driver().step++;
    if (!stream->context->broken) work();
  }
}

void push(CUstream stream, Work work) {
  stream->pending.push_back(std::move(work));
  stream->issued++;
}

void follow(CUstream stream, CUstream other, size_t until) {
  if (other->done < until) push(stream, [=] { advance(other, until); });
}

CUstream not_capturing(CUstream stream) {
  if (!stream->capture) return stream;
  stream->capture->invalid = true;
  refuse(CUDA_ERROR_STREAM_CAPTURE_UNSUPPORTED, "the stream is being captured");
}

void reach(CUevent event) {
  if (event->stream) advance(event->stream, event->after);
  check_slack(event->context);
}

// The first query finds work pending, and the next finds it done.
void query(CUstream stream, size_t until) {
  if (!stream || stream->done >= until) return;
  advance(stream, until);
  throw Failure{CUDA_ERROR_NOT_READY};
}

void instantiate(CUgraphExec* made, CUgraph graph) { *made = create("graph_exec", new CUgraphExec_st{current(), alive(graph)->work}); }

}  // namespace

CUstream standin::resolve(CUstream stream) { return !stream || stream == CU_STREAM_LEGACY ? current()->streams[0] : alive(stream); }

// The legacy stream and the blocking streams wait for each other.
void standin::enqueue(CUstream handle, Work work) {
  CUstream stream = resolve(handle), legacy = current()->streams[0];
  if (stream->capture) return stream->capture->work.push_back(std::move(work));
  for (CUstream other : current()->streams)
    if (other != stream && other->blocking && stream->blocking && (stream == legacy || other == legacy))
      follow(stream, not_capturing(other), other->issued);
  push(stream, std::move(work));
}

void standin::finish(CUstream handle) {
  CUstream stream = not_capturing(resolve(handle));
  if (stream == current()->streams[0]) enqueue(handle, [] {});
  advance(stream, stream->issued);
  check_slack(current());
}

void standin::finish_all(CUcontext c) {
  for (CUstream stream : c->streams) advance(not_capturing(stream), stream->issued);
  check_slack(c);
}

CUresult cuStreamCreate(CUstream* made, unsigned flags) ENTRY(live_context, {
  *made = create("stream", new CUstream_st{current(), !(flags & CU_STREAM_NON_BLOCKING)});
  current()->streams.push_back(*made);
})

CUresult cuStreamDestroy(CUstream stream) ENTRY(live_context, { destroy(stream); })
CUresult cuStreamSynchronize(CUstream stream) ENTRY(live_context, { finish(stream); })
CUresult cuStreamQuery(CUstream stream) ENTRY(live_context, { query(not_capturing(resolve(stream)), resolve(stream)->issued); })

CUresult cuStreamWaitEvent(CUstream stream, CUevent event, unsigned) ENTRY(live_context, {
  if (alive(event)->stream) follow(not_capturing(resolve(stream)), event->stream, event->after);
})

CUresult cuEventCreate(CUevent* made, unsigned) ENTRY(live_context, { *made = create("event", new CUevent_st{current()}); })
CUresult cuEventDestroy(CUevent event) ENTRY(live_context, { destroy(event); })
CUresult cuEventSynchronize(CUevent event) ENTRY(live_context, { reach(alive(event)); })
CUresult cuEventQuery(CUevent event) ENTRY(live_context, { query(alive(event)->stream, event->after); })

CUresult cuEventRecord(CUevent event, CUstream stream) ENTRY(live_context, {
  alive(event)->stream = not_capturing(resolve(stream));
  enqueue(stream, [] {});
  event->after = event->stream->issued;
})

CUresult cuEventElapsedTime(float*, CUevent, CUevent) ENTRY(live_context, {
  refuse(CUDA_ERROR_NOT_SUPPORTED, "the stand-in yields no speed figure");
})

CUresult cuStreamBeginCapture(CUstream stream, CUstreamCaptureMode) ENTRY(live_context, {
  if (resolve(stream) == current()->streams[0]) refuse(CUDA_ERROR_STREAM_CAPTURE_UNSUPPORTED, "the legacy stream cannot be captured");
  not_capturing(stream)->capture = new CUgraph_st{current()};
})

CUresult cuStreamEndCapture(CUstream stream, CUgraph* made) ENTRY(live_context, {
  CUgraph graph = std::exchange(resolve(stream)->capture, nullptr);
  *made = nullptr;
  if (!graph) refuse(CUDA_ERROR_ILLEGAL_STATE, "the stream is not being captured");
  if (graph->invalid) throw Failure{CUDA_ERROR_STREAM_CAPTURE_INVALIDATED};
  *made = create("graph", graph);
})

CUresult cuGraphInstantiateWithFlags(CUgraphExec* made, CUgraph graph, unsigned long long) ENTRY(live_context, { instantiate(made, graph); })
CUresult cuGraphDestroy(CUgraph graph) ENTRY(live_context, { destroy(graph), graph->work = {}; })
CUresult cuGraphExecDestroy(CUgraphExec graph) ENTRY(live_context, { destroy(graph), graph->work = {}; })

CUresult cuGraphLaunch(CUgraphExec graph, CUstream stream) ENTRY(live_context, {
  for (const Work& work : alive(graph)->work) enqueue(stream, work);
})
