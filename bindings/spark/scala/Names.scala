package org.apache.spark.sql.blockd

import scala.collection.mutable

/** What a name stands for now. */
private[blockd] final case class Named(version: String, level: String)

/** Its lock makes one step, in this application, of looking at a name and changing it. */
private[blockd] object Names {
  private val claims = mutable.Map.empty[String, AnyRef]

  def find(name: String): Option[Named] =
    Some(Native.ask("find", "daemon" -> Native.daemon, "name" -> name)).filterNot(_.isNull)
      .map(found => Named(found.get("version").asText, found.get("level").asText))

  /** Gives a token, which is the name's latest until this is called again. */
  def claim(name: String): AnyRef = synchronized {
    claims(name) = new AnyRef
    claims(name)
  }

  def isLatest(name: String, token: AnyRef): Boolean = synchronized(claims(name) eq token)
}

/** A persisted DataFrame's right to a name. It is filled late, or again, and must not then displace newer rows. */
private[blockd] final class Claim(name: String) {
  private val token = Names.claim(name)
  private var published: Option[String] = None

  def publish(version: Version): Unit = Names.synchronized {
    def current = Names.find(name).map(_.version)
    if (Names.isLatest(name, token) && published.forall(own => current.forall(_ == own))) {
      version.publish(name)
      published = current
    }
  }
}
