//! `top`: asks the daemon at intervals, and redraws after each answer and each key.

mod columns;
mod screen;

use std::{
    io::{self, IsTerminal},
    sync::mpsc::{self, Receiver, RecvTimeoutError, Sender},
    thread,
    time::{Duration, Instant},
};

use blockd::{
    Client, Error, Result, Stats, Tier,
    types::{UsageOptions, UsageReport},
};
use ratatui::{
    DefaultTerminal,
    crossterm::event::{self, Event, KeyCode, KeyModifiers},
};

use crate::report;

/// Enough to fill a tall terminal.
const SHARES: usize = 200;
const MIN_INTERVAL: Duration = Duration::from_millis(100);

enum News {
    Answer(Result<Box<UsageReport>>),
    Input(io::Result<Event>),
}

struct State {
    socket: String,
    options: UsageOptions,
    usage: UsageReport,
    answered_at: Instant,
    /// The answer before, and how long before.
    earlier: Option<(Stats, Duration)>,
    trouble: Option<Error>,
}

pub fn check_terminal() -> Result<()> {
    match io::stdout().is_terminal() {
        true => Ok(()),
        false => {
            Err(Error::invalid("top needs a terminal. `blockctl stats` prints the same once."))
        }
    }
}

pub fn run(client: &Client, options: UsageOptions, interval: Duration) -> Result<()> {
    // This one does not start the daemon again if it is stopped.
    let client = Client::connect_to(client.socket())?;
    let options = UsageOptions { limit: SHARES, ..options };
    let state = State {
        socket: client.socket().display().to_string(),
        usage: report::without_self(client.usage(&options)?),
        options: options.clone(),
        answered_at: Instant::now(),
        earlier: None,
        trouble: None,
    };
    let mut terminal = ratatui::try_init()?;
    // Asking has a thread of its own, so that the keys work while the daemon does not answer.
    let ((answers, news), (changes, wanted)) = (mpsc::channel(), mpsc::channel());
    let inputs = answers.clone();
    thread::spawn(move || while inputs.send(News::Input(event::read())).is_ok() {});
    thread::spawn(move || ask(&client, options, interval.max(MIN_INTERVAL), &wanted, &answers));
    let outcome = show(&mut terminal, state, &news, &changes);
    drop(terminal);
    ratatui::restore();
    outcome
}

fn ask(
    client: &Client,
    mut options: UsageOptions,
    interval: Duration,
    changes: &Receiver<UsageOptions>,
    answers: &Sender<News>,
) {
    loop {
        match changes.recv_timeout(interval) {
            Ok(changed) => options = changed,
            Err(RecvTimeoutError::Timeout) => {}
            Err(RecvTimeoutError::Disconnected) => return,
        }
        let usage = client.usage(&options).map(report::without_self);
        let _ = answers.send(News::Answer(usage.map(Box::new)));
    }
}

fn show(
    terminal: &mut DefaultTerminal,
    mut state: State,
    news: &Receiver<News>,
    changes: &Sender<UsageOptions>,
) -> Result<()> {
    loop {
        terminal.draw(|frame| screen::draw(frame, &state))?;
        match news.recv().map_err(io::Error::other)? {
            News::Answer(Ok(usage)) => {
                let before = std::mem::replace(&mut state.usage, *usage).stats;
                state.earlier = Some((before, state.answered_at.elapsed()));
                (state.answered_at, state.trouble) = (Instant::now(), None);
            }
            News::Answer(Err(error)) => state.trouble = Some(error),
            News::Input(event) => {
                let Event::Key(key) = event? else { continue };
                state.options.tier = match key.code {
                    KeyCode::Char('q') | KeyCode::Esc => return Ok(()),
                    KeyCode::Char('c') if key.modifiers == KeyModifiers::CONTROL => return Ok(()),
                    KeyCode::Char('m') => Some(Tier::Memory),
                    KeyCode::Char('o') => Some(Tier::OffHeap),
                    KeyCode::Char('d') => Some(Tier::Disk),
                    KeyCode::Char('a') => None,
                    _ => continue,
                };
                let _ = changes.send(state.options.clone());
            }
        }
    }
}
