use super::super::pipes::MAX_PIPES;
use super::*;

type Relayed = (net::TcpStream, net::TcpStream, JoinHandle<(u64, u64)>);

fn relayed_with(pipes: Arc<Pipes>) -> Relayed {
    let ((client, near), (server, far)) = (pair(), pair());
    let task = run(async move {
        let traffic = Arc::<Traffic>::default();
        relay(adopt(near), adopt(far), traffic.clone(), &pipes).await;
        traffic.totals()
    });
    (client, server, task)
}

fn relayed() -> Relayed {
    relayed_with(Arc::default())
}

/// Writes until every buffer on the way to a peer that does not read is full.
fn clog(mut stream: &net::TcpStream) {
    stream
        .set_write_timeout(Some(Duration::from_millis(100)))
        .unwrap();
    let block = vec![0xff; 1 << 20];
    while stream.write(&block).is_ok() {}
}

#[test]
fn the_server_speaks_first_and_each_fin_passes_alone() {
    let bulk = pattern(10_000_000);
    for mirrored in [false, true] {
        let (client, server, task) = relayed();
        cross(&server, &client, "220\r\n");
        let (first, second) = if mirrored {
            (&server, &client)
        } else {
            (&client, &server)
        };
        half_close(first);
        assert_eq!(rest(second), b"");
        cross(second, first, &bulk);
        half_close(second);
        assert_eq!(rest(first), b"");
        let (sent, received) = task.join().unwrap();
        let expected = if mirrored {
            (10_000_000, 5)
        } else {
            (0, 10_000_005)
        };
        assert_eq!((sent, received), expected);
    }
}

#[test]
fn a_reset_follows_the_data_before_it() {
    let (client, server, _) = relayed();
    send(&server, pattern(20_000));
    cut(server);
    assert!(rest_until_reset(&client) == pattern(20_000));
}

#[test]
fn a_reset_that_a_write_finds_first_is_no_clean_end() {
    for _ in 0..30 {
        let (client, mut server, _) = relayed();
        let upload = thread::spawn(move || {
            let block = vec![0; 1 << 20];
            std::iter::repeat_with(|| (&client).write(&block)).find_map(Result::err)
        });
        server.read_exact(&mut vec![0; 3 << 20]).unwrap();
        cut(server);
        // A reset that came after a FIN would be EPIPE.
        let error = upload.join().unwrap().unwrap();
        assert_eq!(error.kind(), ErrorKind::ConnectionReset);
    }
}

#[test]
fn a_reset_is_noticed_after_its_senders_fin() {
    let (client, server, task) = relayed();
    half_close(&client);
    assert_eq!(rest(&server), b"");
    cut(client);
    task.join().unwrap();
    assert!((&server).write(b"x").is_err());
}

#[test]
fn a_reset_is_noticed_behind_a_stall_and_its_bytes_go_nowhere_else() {
    let pipes = Arc::<Pipes>::default();
    let (client, server, task) = relayed_with(pipes.clone());
    clog(&server);
    cut(server);
    task.join().unwrap();
    assert_ne!(rest_until_reset(&client), b"");

    let (client, server, _) = relayed_with(pipes);
    cross(&server, &client, pattern(3_000_000));
}

#[test]
fn stalled_streams_hold_few_pipes_and_starve_nobody() {
    let pipes = Arc::<Pipes>::default();
    let stalled: Vec<_> = (0..MAX_PIPES + 2)
        .map(|_| relayed_with(pipes.clone()))
        .collect();
    stalled.iter().for_each(|(_, server, _)| clog(server));
    let (lent, idle) = pipes.counts();
    assert!(lent > 0 && lent + idle <= MAX_PIPES);
    let (client, server, _) = relayed_with(pipes);
    cross(&server, &client, pattern(3_000_000));
}

#[test]
fn an_idle_stream_keeps_no_pipe_open() {
    let pipes = Arc::<Pipes>::default();
    let (client, server, _) = relayed_with(pipes.clone());
    cross(&server, &client, pattern(5_000_000));
    assert_ne!(pipes.counts(), (0, 0));
    let give_up = Instant::now() + TIMEOUT;
    while pipes.counts() != (0, 0) {
        assert!(Instant::now() < give_up);
        thread::sleep(Duration::from_millis(50));
    }
    cross(&server, &client, pattern(5_000_000));
}

#[test]
fn urgent_data_does_not_end_or_stall_a_stream() {
    let (client, server, _) = relayed();
    let block = pattern(1_000_000);
    thread::scope(|scope| {
        scope.spawn(|| {
            send(&client, &block);
            SockRef::from(&client).send_out_of_band(b"!").unwrap();
            send(&client, &block);
            half_close(&client);
        });
        assert!(rest(&server) == block.repeat(2));
    });
}

#[test]
fn a_fin_and_a_reset_each_end_a_connection_that_is_idle() {
    for is_reset in [false, true] {
        let (client, server, _) = relayed();
        cross(&client, &server, "ping");
        cross(&server, &client, "pong");
        send(&server, "last");
        match is_reset {
            true => cut(server),
            false => drop(server),
        }
        let read = if is_reset { rest_until_reset } else { rest };
        assert_eq!(read(&client), b"last");
    }
}
