from support.drive import InProcessWorker

from loadgen.sessions.assignments import arriving_users, initial_users


def test_workers_share_the_sessions_with_no_overlap(serve):
    context = InProcessWorker(serve(), users=3, sessions=10, workers=2).context
    shares = [
        [index for user in initial_users(context, worker) for index in user.session_indexes] for worker in range(2)
    ]
    assert shares == [[0, 2, 3, 5, 6, 8, 9], [1, 4, 7]]


def test_arrival_times_do_not_depend_on_the_number_of_workers(serve):
    server = serve()

    def arrivals_s(workers):
        context = InProcessWorker(server, users=None, rate=2.0, sessions=20, workers=workers).context
        return sorted(user.start_s for worker in range(workers) for user in arriving_users(context, worker))

    assert len(arrivals_s(1)) == 20
    assert arrivals_s(3) == arrivals_s(1)
