"""Dataset runs. `runner.run` goes through these steps, each of which has its own modules.

1. Read what the output folder's manifest records: history.
2. List the inputs: inputs, with arguments, listing and own_outputs.
3. Plan the jobs that are left: plan, with names, boxes, moves and resume, into the backlog.
4. Lock the output folder: folder.
5. Send the jobs to workers: dispatch, to one of the pools.
6. In a worker, read, analyse and write: pipeline, with rendering.
7. Add the results to the manifest: recorder.
"""
