from imageloop.cli.follow import poll_delay


def test_a_long_wait_is_polled_seldom_and_a_short_one_often():
    times = [0]
    while times[-1] < 3600:
        times.append(times[-1] + poll_delay(times[-1]))

    assert times[3] < 3 and len(times) < 150
